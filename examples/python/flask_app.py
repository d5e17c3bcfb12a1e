"""A Flask service whose workers share their limits and breakers.

PRICES_URL=http://127.0.0.1:9000/ gunicorn --workers 4 --threads 8 flask_app:app
"""

import os
from pathlib import Path

import flask
import requests

import resilience
import resilience.flask

rules = Path(__file__).with_name("rules.toml")
engine = resilience.Engine(rules, shared=os.environ.get("SEGMENT", "shop"))
app = flask.Flask(__name__)
resilience.flask.protect(app, engine, exempt=["/metrics"])


@engine.guard("prices").protect(fallback=lambda cause: "unknown", retry_on=requests.ConnectionError)
def fetch_price() -> str:
    response = requests.get(os.environ["PRICES_URL"], timeout=resilience.remaining())
    response.raise_for_status()
    return response.text


@app.get("/price")
def price() -> dict[str, str]:
    return {"price": fetch_price()}


@app.get("/metrics")
def metrics() -> flask.Response:
    return flask.Response(engine.prometheus(), content_type=resilience.PROMETHEUS_CONTENT_TYPE)
