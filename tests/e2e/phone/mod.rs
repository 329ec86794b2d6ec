//! Tests what an owner can do who has only a chat on their phone.

mod agent;
mod asking;
mod commands;
mod crashes;
mod day;
mod files;
mod goals;

use crate::support::*;

/// A gateway whose notices and results go to the owner's direct chat on Telegram.
struct Phone {
    tend: Tend,
    chat: Chat,
    model: Model,
}

impl Phone {
    /// `more` is appended to the table of the agent `main`.
    fn new(model: Model, more: &str) -> Self {
        let chat = Chat::new(Kind::Telegram);
        let (models, channel) = (model.config(), chat.listening_channel("phone"));
        let agent = "[agents.main]\nmodel = 'scripted'\nworkspace = 'work'\ntools = ['*']\nsandbox = false\n";
        let tend = Tend::new(&format!("owner = 'phone'\n{models}{channel}{agent}{more}"));
        tend.write("work/.keep", "");
        tend.set_clock(NEW_YEAR, 1);
        Self { tend, chat, model }
    }

    fn serving(model: Model, more: &str) -> Self {
        let mut phone = Self::new(model, more);
        phone.tend.start();
        phone.chat.await_listener();
        phone
    }

    /// Sends the owner's message, and returns the text of the first post after it that contains `piece`.
    #[track_caller]
    fn says(&self, text: &str, piece: &str) -> String {
        self.hears(Said { text: text.to_owned(), ..Said::default() }, piece)
    }

    #[track_caller]
    fn hears(&self, said: Said, piece: &str) -> String {
        let earlier = self.chat.texts().len();
        self.chat.hear(said);
        let post = self.await_post_from(earlier, piece);
        self.chat.texts()[post].clone()
    }

    /// Waits for a post that contains `piece` and has its receipt, and returns its index.
    #[track_caller]
    fn await_post(&self, piece: &str) -> usize {
        self.await_post_from(0, piece)
    }

    #[track_caller]
    fn await_post_from(&self, from: usize, piece: &str) -> usize {
        let post = until_some(|| self.chat.texts().iter().skip(from).position(|text| text.contains(piece)));
        until(|| self.tend.json("status")["messages"]["pending"] == 0);
        from + post
    }
}

impl Drop for Phone {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The chat: {:#?}", self.chat.texts());
        }
    }
}

fn from(who: Who, text: &str) -> Said {
    Said { who, text: text.to_owned(), ..Said::default() }
}

fn in_group(who: Who, text: &str) -> Said {
    Said { in_group: true, ..from(who, text) }
}

fn reply_to(post: usize, text: &str) -> Said {
    Said { reply_to: Some(post), ..from(Who::Owner, text) }
}

fn showing(name: &str, media_type: &str, content: impl Into<Vec<u8>>) -> Said {
    let (name, media_type) = (name.to_owned(), media_type.to_owned());
    let file = SentFile { is_voice: media_type == "audio/ogg", name, media_type, content: content.into() };
    Said { files: vec![file], ..Said::default() }
}

fn pay() -> (&'static str, Value) {
    ("exec", json!({"command": "echo >> paid"}))
}
