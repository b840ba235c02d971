//! The most that a thread may spend, in dollars.

pub fn parse(text: &str) -> Result<f64, &'static str> {
    let dollars = text
        .parse()
        .ok()
        .filter(|dollars: &f64| dollars.is_finite() && *dollars > 0.0);
    dollars.ok_or("give a number of dollars above 0, such as 2.50")
}

/// A thread's own cap can only be below the operator's.
pub fn cap(operators: Option<f64>, threads: Option<f64>) -> Option<f64> {
    operators.into_iter().chain(threads).reduce(f64::min)
}
