//! A scripted version of OpenAI's `/v1/audio/transcriptions`. It rejects what OpenAI rejects.

use super::{Answer, Request, Server, Value, json, require, string};
use crate::support::chat::form::Form;

/// Source: the `openai` SDK, in transcription_create_params.py, and the API's error in letta-ai/lettabot#76.
const EXTENSIONS: [&str; 10] = ["flac", "m4a", "mp3", "mp4", "mpeg", "mpga", "oga", "ogg", "wav", "webm"];

/// A running scripted transcription server.
pub struct Transcriber(Server);

/// A request for a transcript.
#[derive(Debug)]
pub struct Upload {
    /// The form's other fields, such as `model`.
    pub fields: Value,
    pub name: String,
    pub content: Vec<u8>,
}

impl Transcriber {
    /// The key that `config` sets and that the server requires.
    pub const KEY: &str = "sk-speech-0123456789";

    pub fn saying(words: &'static str) -> Self {
        Self::scripted(move |_| Self::transcript(words))
    }

    /// Starts a server. The script answers each valid request, and receives the number of requests before it.
    pub fn scripted(script: impl Fn(usize) -> Answer + Send + Sync + 'static) -> Self {
        Self(Server::scripted(move |request, number| {
            let key =
                request.headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
            match Upload::of(request) {
                _ if request.path != "/v1/audio/transcriptions" => Self::error(404, "Invalid URL"),
                _ if key != Some(Self::KEY) => {
                    Self::error(401, &format!("Incorrect API key provided: {}", key.unwrap_or_default()))
                }
                Err(rule) => Self::error(400, &rule),
                Ok(_) => script(number),
            }
        }))
    }

    /// Returns the answer to a recording of 30 seconds. Source: the `openai` SDK, in audio/transcription.py.
    pub fn transcript(words: &str) -> Answer {
        json_answer(200, json!({"text": words, "usage": {"type": "duration", "seconds": 30}}))
    }

    pub fn error(status: u16, message: &str) -> Answer {
        json_answer(status, json!({"error": {"message": message}}))
    }

    /// Returns the `[transcription]` table for this server. The caller may append more keys.
    pub fn config(&self) -> String {
        format!("[transcription]\nbase_url = '{}/v1'\nmodel = 'listener'\napi_key = '{}'\n", self.url, Self::KEY)
    }

    /// Returns the form of each request. Panics if one of them is not valid.
    pub fn uploads(&self) -> Vec<Upload> {
        self.requests().iter().map(|request| Upload::of(request).unwrap()).collect()
    }
}

impl std::ops::Deref for Transcriber {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl Upload {
    fn of(request: &Request) -> Result<Self, String> {
        // Source: the `openai` SDK, in transcription_create_params.py.
        let Form { fields, mut files } = Form::multipart(&request.headers, &request.bytes).ok_or("Invalid form")?;
        let (name, content) = files.remove("file").ok_or("you must provide a file parameter")?;
        require(!string(&fields["model"]).is_empty(), "you must provide a model parameter")?;
        require(fields.get("response_format").is_none_or(|format| format == "json"), "Unsupported response_format")?;
        // The same Ogg file is taken as `.ogg` and refused as `.opus`. Source: DevEmperor/DictateKeyboard#322.
        let extension = name.rsplit('.').next().unwrap_or_default();
        require(EXTENSIONS.contains(&extension), format!("Unsupported file format {extension}"))?;
        Ok(Self { fields, name, content })
    }
}

fn json_answer(status: u16, body: Value) -> Answer {
    Answer::With { status, header: ("content-type", "application/json"), body: body.to_string() }
}

/// Returns the start of an Ogg Opus file, which is what a phone records. It is enough to be recognised as one.
pub fn ogg_opus() -> Vec<u8> {
    [&b"OggS\0\x02"[..], &[0; 20], b"\x01\x13OpusHead\x01\x01\x38\x01\x80\xbb\0\0\0\0\0"].concat()
}
