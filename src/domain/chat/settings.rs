//! The model and the level of reasoning that the owner has chosen for one chat, with `/model` and `/think`.

use super::CommandContext;
use crate::domain::{
    base::{problem::Problem, text::unknown_name_message},
    job::catalog::{AgentEntry, Catalog},
    run::{plan::Turn, turn::request::Reasoning},
};

/// The word that takes a choice back.
const DEFAULT: &str = "default";

/// The choices apply to a session's chat turns only. Jobs, heartbeats and goals keep their own settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChatSettings {
    pub model: Option<String>,
    pub reasoning: Option<Reasoning>,
}

impl ChatSettings {
    pub fn apply_to(&self, turn: &mut Turn, catalog: &Catalog) {
        if !turn.is_acp {
            turn.model = self.model_in(catalog).cloned().or(turn.model.take());
            turn.reasoning = self.reasoning;
        }
    }

    /// Handles `/model`, and returns the reply.
    pub fn choose_model(&mut self, choice: Option<&str>, context: CommandContext) -> Result<String, Problem> {
        let (agent, catalog) = (agent_with_model(context)?, context.catalog);
        if let Some(choice) = choice {
            let similar = || catalog.models.keys().find(|name| name.eq_ignore_ascii_case(choice));
            let model = catalog.models.get_key_value(choice).map(|(name, _)| name).or_else(similar);
            if model.is_none() && !choice.eq_ignore_ascii_case(DEFAULT) {
                return Err(Problem::invalid(unknown_name_message("model", choice, catalog.models.keys())));
            }
            catalog.check_priced(agent.budget, model).map_err(|bad| Problem::invalid(bad.message))?;
            self.model = model.cloned();
        }
        let current =
            self.model_in(catalog).or(agent.model.as_ref()).map_or("no model".to_owned(), |it| format!("`{it}`"));
        let names: Vec<_> = catalog.models.keys().map(|name| format!("`{name}`")).collect();
        Ok(format!(
            "This chat uses {current}. `/model NAME` chooses from {}, and `/model {DEFAULT}` goes back to the agent's own.",
            names.join(", ")
        ))
    }

    /// Handles `/think`, and returns the reply.
    pub fn choose_reasoning(&mut self, choice: Option<&str>, context: CommandContext) -> Result<String, Problem> {
        const LEVELS: &str = "`off`, `low`, `medium`, `high` or `default`";
        agent_with_model(context)?;
        match choice.map(str::to_lowercase).as_deref() {
            None => {}
            Some(DEFAULT) => self.reasoning = None,
            Some(level) => {
                self.reasoning = Some(level.parse().map_err(|_| Problem::invalid(format!("the level is {LEVELS}")))?)
            }
        }
        let current = self.reasoning.map_or("the model's own setting".to_owned(), |level| format!("`{level}`"));
        Ok(format!("This chat's reasoning is {current}. `/think` takes {LEVELS}."))
    }

    /// Returns the chosen model, unless it has left the config since.
    fn model_in(&self, catalog: &Catalog) -> Option<&String> {
        self.model.as_ref().filter(|model| catalog.models.contains_key(*model))
    }
}

fn agent_with_model<'a>(
    CommandContext { session, catalog, .. }: CommandContext<'a>,
) -> Result<&'a AgentEntry, Problem> {
    let name = session.parts().0;
    match catalog.agent(name).map_err(Problem::invalid)? {
        agent if agent.is_acp => {
            Err(Problem::invalid(format!("agent {name:?} is an outside program, which has its own settings")))
        }
        agent => Ok(agent),
    }
}
