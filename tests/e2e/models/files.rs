//! Tests how the files of a chat message reach a model, and what happens when the model cannot take them.

use crate::support::*;

const APIS: [&str; 5] = ["openai", "openai-responses", "anthropic", "gemini", "ollama"];
const ALL_FILES: &str = "--file photo.png --file bill.pdf --file notes.txt";
const NOTES: &str = "SHOE SIZE 42";
const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0";
const HEIC: &[u8] = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic\0\0\0\0";

/// Starts a gateway beside the files that the tests send.
fn serving(config: &str) -> Tend {
    let tend = Tend::serving(config);
    tend.write("photo.png", tiny_png());
    tend.write("bill.pdf", tiny_pdf());
    tend.write("notes.txt", NOTES);
    tend
}

/// Returns the config of a model that is retried as a user's would be, and of its fallback.
fn with_a_fallback(first: &str, second: &str) -> String {
    let (first, second) = (first.replace("retries = 0\n", ""), second.replace("models.scripted", "models.spare"));
    format!("{first}fallbacks = ['spare']\n{second}[agents.main]\nmodel = 'scripted'\n")
}

fn contents(ask: &Ask) -> Vec<Vec<u8>> {
    ask.files.iter().map(|file| file.content.clone()).collect()
}

fn last_ask(model: &Model) -> Ask {
    model.asks().pop().unwrap()
}

#[test]
fn a_photo_a_pdf_and_a_text_reach_each_dialect_and_the_workspace() {
    for_each(APIS, |api| {
        let model = Model::saying("Seen.");
        let tend = serving(&(model.config_as(api) + "[agents.main]\nworkspace = 'work'"));
        let (answer, ask) = (tend.run(&format!("chat {ALL_FILES} LOOK")), only(model.asks()));
        model.assert_no_rule_was_broken();
        assert_has(ask.opening(), &["LOOK", NOTES]);
        if api == "ollama" {
            assert_eq!(contents(&ask), [tiny_png()]);
            assert_has(ask.opening(), &["all but 1 of them"]);
            assert_has(&answer, &["Seen.", "cannot take `bill.pdf`,"]);
        } else {
            assert_eq!((contents(&ask), answer.trim()), (vec![tiny_png(), tiny_pdf()], "Seen."));
        }
        let paths = ask.opening().lines().filter_map(|line| Some(line.split_once(" is in your workspace at ")?.1));
        let saved: Vec<_> = paths.map(|path| std::fs::read(tend.path("work").join(path)).unwrap()).collect();
        assert_eq!(saved, [tiny_png(), tiny_pdf(), NOTES.into()]);
    });
}

#[test]
fn a_file_that_the_api_is_known_to_refuse_is_not_sent_and_the_others_are() {
    let large = [tiny_png(), vec![0; 8 << 20]].concat();
    let cases = [
        ("gemini", "dance.gif", false),
        ("openai", "dance.gif", true),
        ("gemini", "phone.heic", true),
        ("anthropic", "phone.heic", false),
        ("anthropic", "large.png", false),
        ("openai", "latin1.csv", false),
    ];
    let files = [("dance.gif", GIF), ("phone.heic", HEIC), ("large.png", &large), ("latin1.csv", b"caf\xe9,1")];
    for_each(cases, |(api, name, is_taken)| {
        let model = Model::saying("Seen.");
        let tend = serving(&model.config_as(api));
        tend.write(name, files.iter().find(|file| file.0 == name).unwrap().1);
        let answer = tend.run(&format!("chat --file {name} --file photo.png LOOK"));
        assert_eq!(only(model.asks()).files.len(), 1 + usize::from(is_taken));
        let remark = if name == "latin1.csv" { "is not UTF-8".to_owned() } else { format!("cannot take `{name}`,") };
        assert_eq!(answer.contains(&remark), !is_taken, "{answer}");
    });
}

/// Sends a photo and a text to a model that reads only text, and checks that nothing but the photo is lost.
fn assert_only_the_photo_is_lost(model: &Model, provider: Provider) {
    let spare = Model::saying("Spare.");
    let tend = serving(&with_a_fallback(&model.config_for(provider), &spare.config()));
    let answer = tend.run("chat --file photo.png --file notes.txt LOOK");
    assert_has(&answer, &["Read.", "Model \"scripted\" cannot take `photo.png`,"]);
    let answered = last_ask(model);
    assert_has(answered.opening(), &[NOTES, "Do not guess"]);

    assert_eq!(tend.run("chat AGAIN").trim(), "Read.");
    assert!(last_ask(model).messages.starts_with(&answered.messages));
    assert_eq!((model.count(), spare.count(), tend.notices()), (3, 0, vec![]));
    model.assert_no_rule_was_broken();
}

#[test]
fn a_model_that_reads_only_text_says_so_at_once_and_its_next_turn_works() {
    for_each([DEEPSEEK, GROQ, LOCAL_MISTRAL, OLLAMA], |provider| {
        assert_only_the_photo_is_lost(&Model::saying("Read."), provider);
    });
}

#[test]
fn a_refused_photo_is_not_taken_for_an_outage_whatever_its_status() {
    let refusals = [
        // OpenAI and vLLM.
        (400, "Invalid content type. image_url is only supported by certain models."),
        (400, "qwen is not a multimodal model"),
        // OpenRouter. Source: aaif-goose/goose#5396.
        (404, "No endpoints found that support image input"),
        // A proxy that limits the size of a body.
        (413, "Request Entity Too Large"),
        // Ollama.
        (500, "Failed to create new sequence: failed to process inputs: image: unknown format"),
        // LM Studio's words, here inside a stream. Source: lmstudio-ai/lmstudio-bug-tracker#908.
        (200, "Model does not support images. Please use a model that does."),
    ];
    for_each(refusals, |(status, message)| {
        let model = Model::scripted(move |ask| match status {
            _ if ask.files.is_empty() => Say::text("Read."),
            200 => Say::Raw(data(json!({"error": {"message": message}}))),
            _ => Say::Refusal(status, "0", json!({"message": message})),
        });
        assert_only_the_photo_is_lost(&model, Provider("openai", "scripted"));
    });
}

#[test]
fn a_server_that_takes_photos_but_no_pdfs_still_gets_the_photo() {
    let model = Model::scripted(|ask| match contents(ask).contains(&tiny_pdf()) {
        // vLLM's words. Source: langchain-ai/openwiki#63.
        true => Say::Refusal(501, "0", json!({"message": "Unknown part type: file"})),
        false => Say::text("Seen."),
    });
    let tend = serving(&model.config());
    assert_has(&tend.run(&format!("chat {ALL_FILES} LOOK")), &["cannot take `bill.pdf`,"]);
    assert_eq!((model.count(), contents(&last_ask(&model))), (2, vec![tiny_png()]));
}

#[test]
fn a_photo_on_which_the_server_fails_without_a_reason_does_not_fail_the_next_turn() {
    let model = Model::scripted(|ask| if ask.files.is_empty() { Say::text("Read.") } else { Say::Status(500) });
    let tend = serving(&model.config());
    assert_has(&tend.fails("chat --file photo.png LOOK", 1), &["500"]);
    assert_eq!(tend.run("chat AGAIN").trim(), "Read.");
}

#[test]
fn such_a_photo_is_also_left_out_of_a_turn_that_is_interrupted_between_its_retries() {
    let model = Model::scripted(|ask| match ask.files.is_empty() {
        true => Say::text("Read."),
        false => Say::Refusal(500, "600", json!({"message": "Internal Server Error"})),
    });
    let tend = serving(&(model.config().replace("retries = 0\n", "") + "[agents.main]\nwhen_busy = 'interrupt'"));
    let first = tend.run_in_background("chat --file photo.png LOOK", "answer");
    tend.await_origin("chat", "waiting");
    assert_eq!(tend.run("chat AGAIN").trim(), "Read.");
    assert_has(&last_ask(&model).raw, &["LOOK", "Do not guess"]);
    exit_code(first);
}

#[test]
fn files_stay_for_three_more_turns_and_then_only_their_paths_do() {
    let model = Model::saying("Seen.");
    let mut tend = serving(&model.config_for(ANTHROPIC));
    tend.run(&format!("chat {ALL_FILES} LOOK"));
    tend.kill();
    tend.start();
    (0..4).for_each(|_| drop(tend.run("chat MORE")));
    let shown: Vec<_> = model.asks().iter().map(|ask| (ask.files.len(), ask.raw.contains(NOTES))).collect();
    assert_eq!(shown, [(2, true), (2, true), (2, true), (2, true), (0, false)]);
    assert_has(&last_ask(&model).raw, &["LOOK", "-photo.png"]);
    model.assert_no_rule_was_broken();
}

#[test]
fn a_photo_stays_through_the_tool_calls_of_its_turn() {
    for_each([OPENAI, ANTHROPIC, GEMINI], |provider| {
        let model = Model::obeying();
        let tend = serving(&model.config_for(provider));
        assert_has(&only(tend.call_with("--file photo.png", &[("read", json!({"path": "attachments"}))])), &["photo"]);
        assert_eq!(model.asks().iter().map(contents).collect::<Vec<_>>(), [[tiny_png()], [tiny_png()]]);
        model.assert_no_rule_was_broken();
    });
}

#[test]
fn a_fallback_of_another_dialect_gets_even_the_file_that_the_first_model_could_not_take() {
    let (first, spare) = (Model::scripted(|_| Say::Status(401)), Model::saying("Seen."));
    let tend = serving(&with_a_fallback(&first.config_as("ollama"), &spare.config_for(GEMINI)));
    assert_eq!(tend.run(&format!("chat {ALL_FILES} LOOK")).trim(), "Seen.");
    assert_eq!(contents(&only(first.asks())), [tiny_png()]);
    assert_eq!(contents(&only(spare.asks())), [tiny_png(), tiny_pdf()]);
}

#[test]
fn an_earlier_file_that_only_the_fallback_took_does_not_cost_the_first_model_a_new_one() {
    let first = Model::scripted(|ask| match ask.number {
        0 => Say::Status(401),
        _ if ask.files.iter().any(|file| file.content == GIF) => Say::Status(400),
        _ => Say::text("Seen."),
    });
    let spare = Model::saying("Spare.");
    let tend = serving(&with_a_fallback(&first.config(), &spare.config()));
    tend.write("dance.gif", GIF);
    assert_eq!(tend.run("chat --file dance.gif LOOK").trim(), "Spare.");
    assert_eq!(tend.run("chat --file photo.png AGAIN").trim(), "Seen.");
    assert_eq!(contents(&last_ask(&first)), [tiny_png()]);
}
