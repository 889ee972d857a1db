//! What each request is answered with. None changes anything.

use std::{fmt::Write, time::Duration};

use anyhow::Result;
use hyper::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS},
};

use super::{Shared, lock, profiles, recent::KEPT_SECONDS, waiting::MOST_WAITING, watch::Watch};
use crate::{recording::Writer, report::pprof::Document, show};

const TEXT: &str = "text/plain; charset=utf-8";
const BYTES: &str = "application/octet-stream";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
/// As in Go.
const CPU_SECONDS: u64 = 30;

const PATHS: &str = "\
/metrics                         OpenMetrics, or Prometheus's text format
/debug/pprof/allocs              allocations since the start; ?seconds=N for the next N
/debug/pprof/profile?seconds=30  CPU time
/recording                       the last five minutes, for gcprobe view or report
";

pub type Answer = Response<Vec<u8>>;

fn answer(content_type: &'static str, body: impl Into<Vec<u8>>) -> Answer {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn refusal(status: StatusCode, reason: &str) -> Answer {
    let mut response = answer(TEXT, format!("{reason}\n"));
    *response.status_mut() = status;
    // `go tool pprof` shows the reason only with this.
    response.headers_mut().insert("x-go-pprof", HeaderValue::from_static("1"));
    response
}

pub async fn respond<B>(shared: &Shared, request: Request<B>) -> Answer {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, "gcprobe is read-only; use GET");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let query = request.uri().query().unwrap_or_default();
    let outcome = match request.uri().path() {
        "/" | "/debug/pprof" | "/debug/pprof/" => index(&lock(&shared.watch)),
        "/metrics" => metrics(shared, &request),
        "/recording" => recording(&lock(&shared.watch)),
        "/debug/pprof/allocs" | "/debug/pprof/heap" => match wait(shared, query, None).await {
            Ok(seconds) => profile(profiles::allocations(&lock(&shared.watch), seconds)),
            Err(refusal) => Ok(*refusal),
        },
        "/debug/pprof/profile" => match wait(shared, query, Some(CPU_SECONDS)).await {
            Ok(seconds) => {
                let seconds = seconds.unwrap_or(CPU_SECONDS);
                profile(profiles::cpu(&lock(&shared.watch), seconds, shared.cpu_period_ns))
            }
            Err(refusal) => Ok(*refusal),
        },
        _ => Ok(refusal(StatusCode::NOT_FOUND, &format!("no such page; there are:\n{PATHS}"))),
    };
    outcome
        .unwrap_or_else(|error| refusal(StatusCode::INTERNAL_SERVER_ERROR, &format!("{error:#}")))
}

/// Lets the seconds that a query asks for pass, and gives them.
async fn wait(
    shared: &Shared,
    query: &str,
    usual: Option<u64>,
) -> Result<Option<u64>, Box<Answer>> {
    let mut seconds = usual;
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let reason = match (&*name, value.parse()) {
            ("seconds", Ok(number @ 1..=KEPT_SECONDS)) => {
                seconds = Some(number);
                continue;
            }
            ("seconds", _) => format!("seconds is a whole number from 1 to {KEPT_SECONDS}"),
            ("debug", Ok(1..)) => "profiles have no text form; use go tool pprof -top".into(),
            _ => continue,
        };
        return Err(refusal(StatusCode::BAD_REQUEST, &reason).into());
    }
    if let Some(seconds) = seconds
        && !shared.waiting.wait(Duration::from_secs(seconds)).await
    {
        lock(&shared.metrics).refused_requests.inc();
        let reason = format!("{MOST_WAITING} profiles that end sooner are being taken; try later");
        return Err(refusal(StatusCode::SERVICE_UNAVAILABLE, &reason).into());
    }
    Ok(seconds)
}

fn index(watch: &Watch) -> Result<Answer> {
    let mut page = format!("gcprobe is watching {}\n\n{PATHS}", show::text(&watch.header.target));
    for finding in &watch.findings {
        let began = watch.header.started + Duration::from_nanos(finding.began_ns);
        let state = if finding.ended_ns.is_some() { "over, began" } else { "since" };
        writeln!(
            page,
            "\n{}, {state} {}",
            finding.title,
            humantime::format_rfc3339_seconds(began)
        )?;
        for line in [&finding.evidence, &finding.cause, &finding.advice] {
            writeln!(page, "  {}", show::text(line))?;
        }
    }
    for note in watch.recent.held_at(u64::MAX).notes {
        writeln!(page, "\nNote: {}", show::text(&note))?;
    }
    Ok(answer(TEXT, page))
}

fn metrics<B>(shared: &Shared, request: &Request<B>) -> Result<Answer> {
    let mut accepted = request.headers().get_all(ACCEPT).into_iter().flat_map(HeaderValue::to_str);
    let is_open_metrics = accepted.any(|types| types.contains("application/openmetrics-text"));
    let text = lock(&shared.metrics).scrape(is_open_metrics)?;
    Ok(answer(if is_open_metrics { OPEN_METRICS } else { PROMETHEUS }, text))
}

fn profile(document: Document) -> Result<Answer> {
    let mut bytes = Vec::new();
    document.write(&mut bytes)?;
    Ok(answer(BYTES, bytes))
}

fn recording(watch: &Watch) -> Result<Answer> {
    let (mut excerpt, mut ticks) = watch.recent.excerpt(0);
    let mut writer = Writer::new(Vec::new(), &excerpt.header(&watch.header))?;
    ticks.try_for_each(|tick| writer.write(&excerpt.take(&watch.catalog, tick)))?;
    Ok(answer(BYTES, writer.finish()?))
}
