//! A message as a channel's listener received it, before any rule has been applied.

use crate::calendar::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct InboundMessage {
    /// The message's id, which stays the same if the service delivers the message again. For the press of a button, it
    /// is the same whenever that sender presses that button of that message.
    pub key: String,
    /// The address that a reply is sent to.
    pub address: String,
    pub sender: String,
    pub sender_name: Option<String>,
    /// Whether the message is in a direct chat between the sender and the bot, and not in a thread.
    pub is_direct: bool,
    /// Whether the message is in a direct chat between the sender and the bot, or in a thread of such a chat.
    pub is_direct_or_its_thread: bool,
    /// Whether the sender forwarded a text or a file that is someone else's.
    pub is_forwarded: bool,
    /// The text, in which a link that was hidden behind words follows them in brackets.
    pub text: String,
    /// Whether `text` is the command of a button or of the service's menu, and was not typed as a message.
    pub is_command_only: bool,
    pub written_at: Option<Timestamp>,
    pub files: Vec<RemoteFile>,
    pub reply_to: Option<Quote>,
    /// The service's id for the first message of the thread that this message is in, as a receipt would have it.
    pub thread_root: Option<String>,
    pub unreadable: Option<Unreadable>,
    /// Whether this is a notification that more than two people can read the chat, rather than a message.
    pub is_now_shared: bool,
}

impl InboundMessage {
    /// Returns the service's id for the message that this one answers: the one it replies to, or else its thread's first.
    pub fn replied_id(&self) -> Option<&str> {
        self.reply_to.as_ref().map_or(self.thread_root.as_deref(), |quote| quote.id.as_deref())
    }
}

/// A file that is still at the service. Everything here is the sender's claim, and is checked after the download.
#[derive(Clone, Debug, Default)]
pub struct RemoteFile {
    /// What the channel needs to download the file, such as an id or an address.
    pub source: String,
    pub name: String,
    pub media_type: Option<String>,
    pub bytes: Option<usize>,
    /// Whether the file is a voice note, which was recorded in the app.
    pub is_voice: bool,
}

/// The message that a message replies to or quotes.
#[derive(Clone, Debug, Default)]
pub struct Quote {
    /// The service's id for that message, as a receipt would have it. A message from another chat has none.
    pub id: Option<String>,
    /// Its text, as far as the service supplies that.
    pub text: String,
    /// The part of the text that the sender picked out, if any.
    pub excerpt: Option<String>,
    /// Whether the sender of the reply also wrote that message, and did not merely forward it.
    pub is_senders_own: bool,
}

/// Content of a message that Tend cannot read.
#[derive(Clone, Copy, Debug)]
pub enum Unreadable {
    /// Something that is neither text nor a file, such as a sticker, a poll or a location.
    Attachment,
    Encrypted,
}
