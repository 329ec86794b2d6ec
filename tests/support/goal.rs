//! Helpers for goal tests: a gateway whose agent and evaluator are separate scripted models.

use super::*;

pub struct GoalFixture {
    pub tend: Tend,
    pub agent: Model,
    pub judge: Model,
}

impl GoalFixture {
    /// Sets up the gateway without starting it. `more` is appended to the `[goals]` table.
    pub fn new(agent: Model, judge: Model, more: &str) -> Self {
        let tend = Tend::new(&format!(
            "{}{}[agents.main]\nmodel = 'scripted'\nworkspace = 'work'\ntools = ['*']\n[goals]\nevaluator = 'judge'\n{more}",
            agent.config(),
            judge.config().replace("models.scripted", "models.judge"),
        ));
        tend.write("work/.keep", "");
        tend.set_clock(NEW_YEAR, 1);
        Self { tend, agent, judge }
    }

    pub fn serving(agent: Model, judge: Model, more: &str) -> Self {
        let mut fixture = Self::new(agent, judge, more);
        fixture.tend.start();
        fixture
    }
}

impl Model {
    pub fn satisfied() -> Self {
        Self::scripted(|_| Say::verdict(1.0, "", json!([])))
    }

    pub fn never_satisfied() -> Self {
        Self::scripted(|_| Say::verdict(0.2, "More is needed.", json!([])))
    }

    /// Returns a model that writes the file `N` in turn N of a goal, so that every turn makes progress.
    pub fn busy() -> Self {
        Self::scripted(Ask::write_a_file)
    }
}

impl Say {
    pub fn verdict(score: f64, gap: &str, criteria: Value) -> Self {
        Self::text(json!({"score": score, "gap": gap, "completed": gap.is_empty(), "criteria": criteria}).to_string())
    }
}

impl Ask {
    /// Returns the number of this turn within its goal, or 0 if the request is not part of a goal's segment.
    pub fn turn(&self) -> usize {
        let after = self.opening().rsplit_once("This is turn ").map_or("0", |(_, after)| after);
        after.split(' ').next().unwrap().parse().unwrap()
    }

    pub fn write_a_file(&self) -> Say {
        match self.results()[..] {
            [] => Say::call("write", json!({"path": self.turn().to_string(), "content": "work"})),
            _ => Say::text("I wrote a file."),
        }
    }
}

impl Tend {
    /// Sets a goal, and returns its id.
    #[track_caller]
    pub fn set_goal(&self, arguments: &str) -> String {
        self.run(&format!("goals set {arguments}")).trim().to_owned()
    }

    #[track_caller]
    pub fn goal(&self, goal: &str) -> Value {
        self.get(&format!("goals/{goal}"))
    }

    /// Waits until the goal is no longer active and has no run, and returns it. Asserts that its status and reason,
    /// joined by a space, equal `expected`.
    #[track_caller]
    pub fn await_goal(&self, goal: &str, expected: &str) -> Value {
        let is_at_rest = |goal: &Value| goal["status"] != "active" && goal["execution"]["part"].is_null();
        let goal = until_some(|| Some(self.goal(goal)).filter(is_at_rest));
        assert_eq!(format!("{} {}", text(&goal["status"]), text(&goal["reason"])), expected, "{goal:#}");
        goal
    }

    /// Waits until the goal's `waits_for` equals `hold`, and returns its `execution`.
    #[track_caller]
    pub fn await_hold(&self, goal: &str, hold: &str) -> Value {
        until_some(|| Some(self.goal(goal)["execution"].clone()).filter(|execution| execution["waits_for"] == hold))
    }

    #[track_caller]
    pub fn goal_events(&self, goal: &str) -> String {
        each(&self.list(&format!("goals events {goal}")), "kind").join(" ")
    }
}
