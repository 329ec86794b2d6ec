//! Sends texts, buttons and files to Telegram, and registers the bot's menu.

use std::time::Duration;

use reqwest::multipart::Form;
use serde_json::{Value, json};

use super::{Telegram, with_address};
use crate::{
    channels::{
        Failure, FailureKind, split_address,
        transfer::{form_part, timeout_for},
        web::{required_id, text_of},
    },
    domain::{
        chat::menu::MenuEntry,
        message::{attachment::File, button::Button, sending::SendAttempt},
    },
};

const MAX_PHOTO_BYTES: usize = 10 * 1024 * 1024;
/// Telegram turns every photo into a JPEG, which would stop a GIF's animation.
const PHOTO_TYPES: [&str; 2] = ["image/jpeg", "image/png"];
/// A phone cuts off labels that do not fit, so buttons share a row only if they are this few and this short.
const MAX_BUTTONS_IN_ROW: usize = 3;
const MAX_LABEL_CHARS_IN_ROW: usize = 13;

impl Telegram {
    /// Sends the part's file if it has one, and otherwise the text in `body`.
    pub(super) async fn post(&self, send: &SendAttempt, mut body: Value) -> Result<String, Failure> {
        let address = send.route.address();
        self.check_topic(address).await?;
        if let Some(file) = send.files.first() {
            return self.post_file(address, file).await;
        }
        body["link_preview_options"] = json!({"is_disabled": true});
        if self.listens && !send.buttons.is_empty() {
            body["reply_markup"] = keyboard(&send.buttons);
        }
        required_id(&self.call("sendMessage", with_address(address, body), Duration::ZERO).await?["message_id"])
    }

    /// Telegram refuses a photo for its dimensions, and in a group that forbids photos. A document may still pass.
    async fn post_file(&self, address: &str, file: &File) -> Result<String, Failure> {
        if PHOTO_TYPES.contains(&&*file.attachment.media_type) && file.content.len() <= MAX_PHOTO_BYTES {
            match self.upload("sendPhoto", address, Form::new().part("photo", form_part(file)?), file).await {
                Err(refusal) if refusal.kind == FailureKind::Rejected => {}
                sent => return sent,
            }
        }
        // With detection, Telegram would turn some files into stickers or videos.
        let form = Form::new().text("disable_content_type_detection", "true").part("document", form_part(file)?);
        self.upload("sendDocument", address, form, file).await
    }

    async fn upload(&self, method: &str, address: &str, mut form: Form, file: &File) -> Result<String, Failure> {
        for (name, value) in with_address(address, json!({})).as_object().into_iter().flatten() {
            form = form.text(name.clone(), text_of(value).unwrap_or_default());
        }
        let timeout = timeout_for(file.content.len(), self.web.timeout);
        required_id(&self.execute(self.request(method).await?.multipart(form).timeout(timeout)).await?["message_id"])
    }

    /// Fails if the address names a topic in a group that has no topics. Telegram would ignore the topic, and show the
    /// message to everyone.
    async fn check_topic(&self, address: &str) -> Result<(), Failure> {
        let (chat, Some(_)) = split_address(address) else { return Ok(()) };
        match self.call("getChat", json!({"chat_id": chat}), Duration::ZERO).await {
            Ok(chat) if chat["type"].as_str().is_some_and(|kind| kind != "private") && chat["is_forum"] != true => {
                Err(Failure::rejected("that group has no topics").blame_key("to"))
            }
            Err(failure) if failure.kind != FailureKind::Rejected => Err(failure.before_sending()),
            _ => Ok(()),
        }
    }

    /// A chat's own list replaces the default list, so the owner's has every command.
    pub(super) async fn set_commands(&self, menu: &[MenuEntry], owner: Option<&str>) -> Result<(), Failure> {
        let owners_chat = owner.map(|owner| (with_address(owner, json!({"type": "chat"})), true));
        for (scope, is_owners) in [(json!({"type": "default"}), false)].into_iter().chain(owners_chat) {
            let commands: Vec<_> = (menu.iter().filter(|entry| is_owners || !entry.is_for_owner))
                .map(|entry| json!({"command": entry.name, "description": entry.description}))
                .collect();
            self.call("setMyCommands", json!({"commands": commands, "scope": scope}), Duration::ZERO).await?;
        }
        Ok(())
    }
}

fn keyboard(buttons: &[Button]) -> Value {
    let are_short = buttons.iter().all(|button| button.label.chars().count() <= MAX_LABEL_CHARS_IN_ROW);
    let key = |button: &Button| json!({"text": button.label, "callback_data": button.command});
    let rows = buttons.chunks(if are_short { MAX_BUTTONS_IN_ROW } else { 1 });
    json!({"inline_keyboard": rows.map(|row| row.iter().map(key).collect()).collect::<Vec<Value>>()})
}
