import os

import flask
from calls import engine, fetch, protected

from resilience.wsgi import Middleware

app, calls = flask.Flask(__name__), protected(fetch)
app.wsgi_app = Middleware(app.wsgi_app, engine, routes=["/limited"])


@app.get("/limited")
def limited():
    return str(os.getpid())


@app.get("/def/<name>")
def call(name):
    return calls[name](f"/{name}")
