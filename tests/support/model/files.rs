//! Reads the images and PDFs in a request of any dialect, and holds each provider's rules for them.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{
    Answer, DEEPSEEK, GROQ, LOCAL_MISTRAL, OLLAMA, Provider, Request, Say, Value, json, list, require, string,
};

const PDF: &str = "application/pdf";
/// Source: the `anthropic` SDK, in base64_image_source_param.py. OpenAI's errors name the same formats.
const COMMON_IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// Source: Gemini's error in EvanZhouDev/gemini-ai#3, and microsoft/vscode#286628 on GIF.
const GEMINI_TYPES: [&str; 6] = ["image/png", "image/jpeg", "image/webp", "image/heic", "image/heif", PDF];
/// Limits an image in base64. Source: can1357/oh-my-pi#10633.
const ANTHROPIC_IMAGE_CHARS: usize = 10 * 1024 * 1024;

/// An image or a PDF that a model was sent.
#[derive(Clone, Debug, PartialEq)]
pub struct ShownFile {
    pub media_type: String,
    pub content: Vec<u8>,
}

/// Returns the request's files in order, or the rule that one of them breaks.
pub fn read(request: &Request) -> Result<Vec<ShownFile>, String> {
    let parts = |messages: &str, key: &'static str| {
        list(&request.body[messages]).iter().flat_map(move |message| list(&message[key]))
    };
    check_places(request)?;
    let files: Result<Vec<_>, _> = match request.path.as_str() {
        "/v1/chat/completions" => parts("messages", "content").map(chat_part).collect(),
        "/v1/responses" => parts("input", "content").chain(parts("input", "output")).map(responses_part).collect(),
        "/v1/messages" => parts("messages", "content")
            .flat_map(|block| [block].into_iter().chain(list(&block["content"])))
            .map(anthropic_block)
            .collect(),
        "/api/chat" => parts("messages", "images").map(|image| ollama_image(request, image).map(Some)).collect(),
        _ => {
            let nested = parts("contents", "parts").flat_map(|part| list(&part["functionResponse"]["parts"]));
            parts("contents", "parts").chain(nested).map(gemini_part).collect()
        }
    };
    Ok(files?.into_iter().flatten().collect())
}

/// Checks where the images of tools are.
fn check_places(request: &Request) -> Result<(), String> {
    for message in list(&request.body["messages"]).iter().filter(|message| message["role"] == "tool") {
        // Source: the `openai` SDK, in chat_completion_tool_message_param.py.
        require(message["content"].is_string(), "Image URLs are only allowed for messages with role 'user'")?;
    }
    for content in list(&request.body["contents"]) {
        let parts = list(&content["parts"]);
        let results: Vec<_> = parts.iter().filter_map(|part| part.get("functionResponse")).collect();
        // Source: MoonshotAI/kimi-code#3274.
        require([0, parts.len()].contains(&results.len()), "Requests ending with a model turn are not supported.")?;
        // Source: run-llama/llama_index#22919.
        let is_nested = results.iter().any(|result| result.get("parts").is_some());
        require(!is_nested || !request.path.contains("gemini-2"), "This model takes no parts in a function response.")?;
    }
    Ok(())
}

/// Returns how a service whose model reads only text refuses a request with files. Tend cannot know that beforehand,
/// so such a request breaks no rule.
pub fn refusal(request: &Request, files: &[ShownFile]) -> Option<Say> {
    let is_pdf = files.first()?.media_type == PDF;
    let is = |Provider(_, name): Provider| request.body["model"] == name;
    let (status, message) = match () {
        // Source: the errors that the users of these two services report.
        () if is(DEEPSEEK) => {
            (400, "Failed to deserialize the JSON body: unknown variant `image_url`, expected `text`")
        }
        () if is(GROQ) => (400, "messages[1].content must be a string"),
        // Source: llama-server, build 9222.
        () if is(LOCAL_MISTRAL) && is_pdf => (400, "unsupported content[].type"),
        () if is(LOCAL_MISTRAL) => (500, "image input is not supported - hint: you may need to provide the mmproj"),
        () => return None,
    };
    Some(Say::Refusal(status, "0", json!({"message": message})))
}

/// Answers Ollama's `/api/show`. The model `OLLAMA` reads only text, and any other can see.
pub fn ollama_capabilities(request: &Request) -> Answer {
    let vision = (request.body["model"] != OLLAMA.1).then_some("vision");
    let capabilities: Vec<_> = ["completion", "tools"].into_iter().chain(vision).collect();
    let body = json!({"capabilities": capabilities}).to_string();
    Answer::With { status: 200, header: ("content-type", "application/json"), body }
}

/// Source: the `openai` SDK, in chat_completion_content_part_param.py.
fn chat_part(part: &Value) -> Result<Option<ShownFile>, String> {
    match string(&part["type"]) {
        "image_url" => from_data_url(&part["image_url"]["url"], &COMMON_IMAGES).map(Some),
        "file" => openai_pdf(&part["file"]).map(Some),
        // Mistral's replies have `thinking` parts.
        "text" | "thinking" => Ok(None),
        other => Err(format!("Invalid value: '{other}'")),
    }
}

/// Source: the `openai` SDK, in response_input_image_param.py and response_input_file_param.py.
fn responses_part(part: &Value) -> Result<Option<ShownFile>, String> {
    match string(&part["type"]) {
        "input_image" => {
            require(part["detail"].is_string(), "Missing required parameter: 'detail'")?;
            from_data_url(&part["image_url"], &COMMON_IMAGES).map(Some)
        }
        "input_file" => openai_pdf(part).map(Some),
        "input_text" | "output_text" | "refusal" => Ok(None),
        other => Err(format!("Invalid value: '{other}'")),
    }
}

fn openai_pdf(file: &Value) -> Result<ShownFile, String> {
    require(string(&file["filename"]).ends_with(".pdf"), "Missing or unsupported 'filename'")?;
    from_data_url(&file["file_data"], &[PDF])
}

/// Source: the `anthropic` SDK, in image_block_param.py and document_block_param.py.
fn anthropic_block(block: &Value) -> Result<Option<ShownFile>, String> {
    let (source, data) = (&block["source"], string(&block["source"]["data"]));
    let accepted: &[&str] = match string(&block["type"]) {
        "image" if data.len() > ANTHROPIC_IMAGE_CHARS => return Err("image exceeds 10 MB maximum".to_owned()),
        "image" => &COMMON_IMAGES,
        "document" => &[PDF],
        _ => return Ok(None),
    };
    require(source["type"] == "base64", "source.type: Input should be 'base64'")?;
    decode(string(&source["media_type"]), data, accepted).map(Some)
}

/// Source: the `google-genai` SDK, in types.py for `Blob`.
fn gemini_part(part: &Value) -> Result<Option<ShownFile>, String> {
    let file = |blob: &Value| decode(string(&blob["mimeType"]), string(&blob["data"]), &GEMINI_TYPES);
    part.get("inlineData").map(file).transpose()
}

/// Source: Ollama 0.24, which takes bare base64. For a model without vision it answers as if there were no image.
fn ollama_image(request: &Request, image: &Value) -> Result<ShownFile, String> {
    require(request.body["model"] != OLLAMA.1, "the image would be dropped without a word")?;
    let content = BASE64_STANDARD.decode(string(image)).map_err(|_| "illegal base64 data")?;
    decode(type_of(&content), string(image), &["image/png", "image/jpeg", "image/webp"])
}

fn from_data_url(url: &Value, accepted: &[&str]) -> Result<ShownFile, String> {
    let pieces = string(url).strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (media_type, data) = pieces.ok_or("Expected a base64-encoded data URL")?;
    decode(media_type, data, accepted)
}

fn decode(media_type: &str, data: &str, accepted: &[&str]) -> Result<ShownFile, String> {
    require(accepted.contains(&media_type), format!("Unsupported MIME type: {media_type}"))?;
    let content = BASE64_STANDARD.decode(data).map_err(|_| "Invalid base64 data")?;
    require(type_of(&content) == media_type, format!("The file does not match its media type {media_type}"))?;
    Ok(ShownFile { media_type: media_type.to_owned(), content })
}

fn type_of(content: &[u8]) -> &'static str {
    infer::get(content).map_or("application/octet-stream", |found| found.mime_type())
}

/// Returns a whole PNG image of one pixel.
pub fn tiny_png() -> Vec<u8> {
    let encoded = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
    BASE64_STANDARD.decode(encoded).unwrap()
}

/// Returns enough of a PDF to be recognised as one.
pub fn tiny_pdf() -> Vec<u8> {
    b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n%%EOF\n".to_vec()
}
