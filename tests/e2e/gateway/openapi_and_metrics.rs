//! Tests the OpenAPI document and the metrics.

use crate::support::*;

fn metrics(tend: &Tend) -> String {
    std::io::read_to_string(tend.open("GET /metrics", &tend.read("state/control.token"), "")).unwrap()
}

#[test]
fn the_metrics_count_each_run_once_through_crashes() {
    let model = Model::saying("hello");
    let mut tend =
        Tend::new(&(model.config() + "price = { input = 1000, output = 2000 }\n[jobs.ask]\nat = '0s'\nprompt = 'hi'"));
    tend.set_clock(NEW_YEAR, 1);
    tend.try_start(&[("TEND_TEST_CRASH", "before finish_run 1")]);
    tend.crash();
    tend.start();
    tend.await_run("ask", "succeeded");
    tend.run("run false");
    tend.await_origin("task", "failed");
    tend.kill();
    tend.start();

    let metrics = metrics(&tend);
    let lines = [
        "tend_runs_total{status=\"succeeded\"} 1.0\n",
        "tend_runs_total{status=\"failed\"} 1.0\n",
        "tend_runs_total{status=\"lost\"} 0.0\n",
        "tend_recoveries_total{decision=\"reconcile_message\"} 1.0\n",
        "tend_model_calls_total{model=\"scripted\"} 1.0\n",
        "tend_input_tokens_total{model=\"scripted\"} 11.0\n",
        "tend_output_tokens_total{model=\"scripted\"} 7.0\n",
        "tend_cost_total{model=\"scripted\"} 0.025\n",
        "tend_lateness_seconds_count 1\n",
    ];
    assert_has(&metrics, &lines);
}

#[test]
fn the_metrics_show_a_late_run_its_skipped_slots_and_what_waits_to_be_sent() {
    let down = Server::down(|_, _| Answer::Status(200));
    let mut tend =
        Tend::serving_at(NEW_YEAR, &(down.channel("down") + "[jobs.a]\ncron = '30 * * * *'\nsay = 'hi'\nto = 'down'"));
    tend.come_back_at("2027-01-01T03:40:00Z");
    tend.await_run("a", "succeeded");
    let lines = [
        "tend_lateness_seconds_bucket{le=\"300.0\"} 0\n",
        "tend_lateness_seconds_bucket{le=\"3600.0\"} 1\n",
        "tend_runs_total{status=\"skipped\"} 3.0\n",
        "tend_outbox_messages{status=\"pending\"} 1\n",
        "tend_state{state=\"ready\"} 1\n",
    ];
    assert_has(&metrics(&tend), &lines);
}

#[test]
fn each_operation_of_the_openapi_document_is_served_and_guarded_as_it_says() {
    let tend = Tend::serving("");
    let document = tend.ask("GET /api/v1/openapi.json", "").1;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let request = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            let answer = tend.ask_with(&request, "wrong", "").1;
            let needs_the_token = answer["message"] == "the token is missing or wrong";
            assert_eq!(
                needs_the_token,
                operation["security"].as_array().unwrap().contains(&json!({"token": []})),
                "{request}"
            );
        }
    }
    let add = &document["paths"]["/api/v1/jobs"]["post"];
    let keys = &add["requestBody"]["content"]["application/json"]["schema"];
    assert_eq!((&keys["required"], &keys["properties"]["missed"]["enum"][0]), (&json!(["name"]), &json!("latest")));
    assert_eq!(
        add["responses"]["200"]["content"]["application/json"]["schema"]["$ref"],
        "#/components/schemas/JobView"
    );
}
