//! Tests how the images in an MCP tool's result reach a model, and what a model that cannot see gets instead.

use crate::support::*;

const NOTE: &str = "which you cannot be shown";

/// Starts a gateway whose model asks for two photos at once in its first reply. Each result has one broken image too.
fn serving(provider: Provider) -> (OAuthServer, Model, Tend) {
    let model = Model::scripted(|ask| match ask.messages.iter().any(|message| message["role"] == "tool") {
        true => Say::text("Seen."),
        false => Say::Calls(vec![("crm__photo".to_owned(), json!({})); 2]),
    });
    let crm = OAuthServer::start();
    crm.state().is_public = true;
    let tend = Tend::serving(&(model.config_for(provider) + &crm.config()));
    (crm, model, tend)
}

#[test]
fn an_image_reaches_each_dialect_in_its_own_form_and_stays_for_the_next_turn() {
    let cases = [
        (OPENAI, 1),
        (ANTHROPIC, 1),
        (GEMINI, 1),
        (Provider("gemini", "gemini-2.5-flash"), 2),
        (Provider("ollama", "gemma3"), 2),
        (MISTRAL, 2),
        (KIMI, 2),
        (GOOGLE_COMPATIBLE, 2),
    ];
    for_each(cases, |(provider, user_messages)| {
        let (_crm, model, tend) = serving(provider);
        assert_eq!([tend.run("chat LOOK"), tend.run("chat AGAIN")], ["Seen.\n"; 2]);
        model.assert_no_rule_was_broken();
        let asks = model.asks();
        assert_eq!(asks.len(), 3);
        for ask in &asks[1..] {
            assert_eq!(ask.files, vec![ShownFile { media_type: "image/png".into(), content: tiny_png() }; 2]);
            assert_eq!(ask.raw.matches(NOTE).count(), 2);
        }
        assert_eq!(asks[1].messages.iter().filter(|message| message["role"] == "user").count(), user_messages);
    });
}

#[test]
fn a_model_that_cannot_see_gets_a_note_and_no_call_is_repeated() {
    for_each([DEEPSEEK, GROQ, LOCAL_MISTRAL, OLLAMA], |provider| {
        let (crm, model, tend) = serving(provider);
        assert_eq!(tend.run("chat LOOK"), "Seen.\n");
        let before = model.asks().len();
        assert_eq!(tend.run("chat AGAIN"), "Seen.\n");
        model.assert_no_rule_was_broken();
        let last = only(model.asks().split_off(before));
        assert_eq!((last.files.len(), last.raw.matches(NOTE).count()), (0, 4));
        assert_eq!((crm.state().calls.len(), tend.notices().len()), (2, 0));
    });
}

#[test]
fn a_turn_that_resumes_after_a_crash_still_has_its_image() {
    let (crm, latch) = (OAuthServer::start(), Latch::default());
    crm.state().is_public = true;
    let model = Model::scripted(move |ask| match ask.number {
        0 => Say::call("crm__photo", json!({})),
        1 => Say::text("Never sent.").after(&latch),
        _ => Say::text(format!("{} image", ask.files.len())),
    });
    let mut tend = Tend::serving(&(model.config() + &crm.config() + "[jobs.look]\nat = '0s'\nprompt = 'LOOK'"));
    until(|| model.asks().len() == 2);
    tend.kill();
    tend.start();
    let run = tend.await_run("look", "succeeded");
    assert_eq!(tend.results(), ["1 image"]);
    assert_eq!(tend.show(&run)["steps"][1]["images"][0]["media_type"], "image/png");
}
