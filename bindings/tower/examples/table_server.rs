//! The server for the table of HTTP cases: see tests/http/README.md.

use std::convert::Infallible;
use std::env;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use resilience::{Engine, RuleSet};
use resilience_tower::{GuardLayer, Refusal};
use tokio::time::sleep;

async fn status(Path(code): Path<u16>) -> StatusCode {
    StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_REQUEST)
}

async fn raise() {
    panic!("the handler failed");
}

async fn inner(State(engine): State<Engine>) -> Result<(), Refusal> {
    engine.guard("inner")?.enter()?.succeed();
    Ok(())
}

async fn chunks() -> Body {
    Body::from_stream(stream::iter(0..500).then(|_| async {
        sleep(Duration::from_millis(20)).await;
        Ok::<_, Infallible>("chunk")
    }))
}

async fn slow() -> &'static str {
    sleep(Duration::from_millis(300)).await;
    "slow"
}

async fn metrics(State(engine): State<Engine>) -> Result<String, Refusal> {
    Ok(engine.stats()?.to_prometheus())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::new(RuleSet::from_file(env::var("RULES")?)?)?;
    let layer =
        GuardLayer::new(&engine).trusted_proxies("127.0.0.1")?.exempt(["/items/free", "/metrics"]);
    let app = Router::new()
        .route("/limited", get("limited"))
        .route("/items/{id}", get("item"))
        .route("/items/free", get("free"))
        .route("/status/{code}", get(status))
        .route("/broken", get(StatusCode::INTERNAL_SERVER_ERROR))
        .route("/raise", get(raise))
        .route("/inner", get(inner))
        .route("/stream", get(chunks))
        .route("/slow", get(slow))
        .route("/metrics", get(metrics))
        .with_state(engine);
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", env::var("PORT")?.parse()?)).await?;
    Ok(axum::serve(listener, layer.wrap(app)).await?)
}
