//! How often the samplers that the governor can't switch off may run, so as to stay a small part
//! of the budget.

/// 99 Hz, so as not to fall into step with timers.
const CPU_PERIOD_NS: f64 = 10_101_010.0;
/// Under this budget the CPU samples slow down.
const FULL_SAMPLING_BUDGET: f64 = 0.005;
/// What a watched run of allocations costs, and the share of the budget that runs may take.
const RUN_COST_NS: f64 = 500_000.0;
const RUN_SHARE: f64 = 0.25;

#[derive(Clone, Copy)]
pub struct Rates {
    pub cpu_period_ns: u64,
    /// For all processes together.
    pub run_period_ns: u64,
    /// Live bytes are sampled only then.
    pub has_budget: bool,
}

impl Rates {
    pub fn within(budget: Option<f64>) -> Self {
        let (has_budget, budget) = (budget.is_some(), budget.unwrap_or(1.0));
        Self {
            has_budget,
            cpu_period_ns: (CPU_PERIOD_NS * (FULL_SAMPLING_BUDGET / budget).max(1.0)) as u64,
            run_period_ns: (RUN_COST_NS / (RUN_SHARE * budget)) as u64,
        }
    }
}
