//! Tests turns against a real llama-server and a real Ollama.

use crate::{server, support::*};

const QUESTION: &str = "What is the capital of France?";

fn model(api: &str) -> String {
    let url = server("LLAMA");
    format!("[models.llama]\napi = '{api}'\nname = 'llama'\nbase_url = '{url}'\ncontext_tokens = 8192\n")
}

fn ollama() -> String {
    format!("[models.local]\napi = 'ollama'\nname = 'small'\nbase_url = '{}'\n", server("OLLAMA"))
}

/// Counts tokens with llama-server. Ollama has the same model, so the count applies to both.
fn tokens_in(content: &str) -> usize {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let call = reqwest::Client::new().post(server("LLAMA") + "/tokenize").json(&json!({"content": content}));
    let answer: Value = runtime.block_on(async { call.send().await?.json().await }).unwrap();
    answer["tokens"].as_array().unwrap().len()
}

/// Runs the job and returns its run. A model on a busy CPU may need longer than `PATIENCE`, so only the job's own
/// timeout limits this wait.
fn run_to_its_end(tend: &Tend, job: &str) -> Value {
    tend.command(&format!("jobs run {job} --wait")).output().unwrap();
    tend.show(&only(tend.runs(job)))
}

#[test]
fn ollama_reads_all_of_a_prompt_of_over_4096_tokens_and_refuses_one_that_it_would_have_to_cut() {
    let job = |name| format!("[jobs.{name}]\nevery = '1d'\nprompt_file = '{name}'\ntools = []\ntimeout = '10m'\n");
    let tend = Tend::serving(&(ollama() + &job("long") + &job("endless")));
    let prompt = |numbers| (0..numbers).map(|number| format!("{number} ")).collect::<String>() + QUESTION;
    tend.write("long", prompt(1100));
    let (run, tokens) = (run_to_its_end(&tend, "long"), tokens_in(&prompt(1100)));
    let read = run["steps"][0]["usage"]["tokens"]["input"].as_u64().unwrap() as usize;
    assert!(run["status"] == "succeeded" && tokens > 4096 && read > tokens, "{read} of {tokens} tokens: {run}");

    // The model itself has a context window of 8,192 tokens, whatever size Tend asks Ollama for.
    tend.write("endless", prompt(3000));
    let run = run_to_its_end(&tend, "endless");
    assert_eq!(run["reason"], "prompt_too_large");
    assert_has(text(&run["error"]), &["context length", "largest part is the prompt"]);
}

/// This test uses the README's config, and changes only the model's name and URL.
#[test]
fn the_readmes_scheduled_job_is_killed_in_mid_turn_on_ollama_and_delivers_once() {
    let readme = include_str!("../../README.md").split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let model = format!("name = 'small'\nbase_url = '{}'", server("OLLAMA"));
    let config = readme.split("[agents.main.heartbeat]").next().unwrap().replace("name = \"qwen3\"", &model);
    let mut tend = Tend::serving_at("2027-01-04T06:59:00Z", &config);
    // With the clock stopped, the prompt is the same in every run, and so is the answer.
    tend.set_clock("2027-01-04T07:00:00Z", 0);
    tend.run("reload");
    // Ollama takes seconds to process the tool definitions, which leaves time to kill the gateway in mid-call.
    until(|| tend.await_run("morning-brief", "running")["steps"][0]["kind"] == "model");
    tend.kill();
    tend.start();
    let run = tend.await_run("morning-brief", "succeeded");
    tend.settle();
    assert_eq!(
        (&run["attempts"][0]["checkpoint"], tend.results()),
        (&json!("in_model_call"), vec![text(&run["output"]).to_owned()])
    );
}

#[test]
fn a_job_and_a_heartbeat_are_answered_and_a_killed_turn_is_delivered_once() {
    let receiver = Server::accepting();
    let jobs = format!(
        "[agents.main.heartbeat]\nevery = '2s'\nprompt = '{QUESTION}'\nto = 'none'\n\
         [jobs.brief]\nat = '1s'\nprompt = '{QUESTION}'\n"
    );
    let mut tend = Tend::serving(&(model("openai") + &jobs));
    for job in ["brief", "heartbeat:main"] {
        let run = tend.await_run(job, "succeeded");
        assert!(!text(&run["output"]).is_empty() && run["steps"][0]["usage"]["tokens"]["output"].as_i64() > Some(0));
    }

    tend.write("config.toml", model("openai") + &receiver.channel("ops"));
    tend.run("reload");
    tend.settle();
    // The server takes seconds to process a long prompt that it has not cached, which leaves time for the kill.
    let numbers: String = (0..300).map(|number| format!("{number} ")).collect();
    tend.run(&format!("jobs add third --at 1s --to ops --prompt 'Ignore these: {numbers}. Describe Paris.'"));
    until(|| tend.await_run("third", "running")["steps"][0]["kind"] == "model");
    tend.kill();
    assert_eq!(receiver.count(), 0);

    tend.start();
    let id = tend.await_run("third", "succeeded");
    tend.settle();
    let (run, posted) = (tend.show(&id), only(receiver.requests()).body);
    assert_eq!([&run["attempts"][0]["checkpoint"], &run["attempts"][0]["decision"]], ["in_model_call", "retry_safe"]);
    assert_eq!((&run["delivery"], &run["output"]), (&json!("delivered"), &posted["text"]));
    assert_eq!(run["messages"][0]["receipts"][0]["provider_id"], posted["id"]);
}

#[test]
fn a_chat_is_answered_in_each_of_the_servers_dialects() {
    for api in ["openai", "openai-responses", "anthropic"] {
        let tend = Tend::serving(&(model(api) + "[agents.main]\ntools = []"));
        assert_has(&tend.run(&format!("chat '{QUESTION}'")), &["Paris"]);
    }
}

/// llama-server refuses the photo with the status 500. Ollama would answer as if there were none.
#[test]
fn a_model_that_reads_only_text_says_that_it_cannot_take_a_photo_and_answers_the_next_message() {
    let cases = [(model("openai"), 3), (model("openai-responses"), 3), (model("anthropic"), 3), (ollama(), 2)];
    for (config, calls) in cases {
        let tend = Tend::serving(&format!("{config}max_tokens = 16\n[agents.main]\ntools = []"));
        tend.write("photo.png", tiny_png());
        tend.write("bill.pdf", tiny_pdf());
        let answer = tend.run(&format!("chat --file photo.png --file bill.pdf '{QUESTION}'"));
        assert_has(&answer, &["cannot take", "`photo.png`", "`bill.pdf`"]);
        assert_eq!(tend.await_origin("chat", "succeeded")["steps"].as_array().unwrap().len(), calls, "{config}");
        assert!(!tend.run(&format!("chat '{QUESTION}'")).contains("cannot take"));
        assert_eq!(tend.notices(), [""; 0]);
    }
}

/// This test counts the whole request body, including its JSON punctuation, which is more than a provider bills for.
#[test]
fn a_light_heartbeat_a_default_job_and_a_default_chat_stay_within_their_tokens() {
    let count = |request: &Request| tokens_in(&request.raw);
    let tokens: Vec<_> = requests_of_a_light_heartbeat_a_job_and_a_chat().iter().map(count).collect();
    println!("tokens of a light heartbeat, a default job and a default chat: {tokens:?}");
    assert!(tokens[0] < 1000 && tokens[1] < 1200 && tokens[2] < 2500, "{tokens:?}");
}
