//! Everything that needs an operating system. The modules are in the header's order.

mod error;

mod clock;

mod options;
mod os;

mod engine;

mod rules;

mod guard;

mod quick;

mod attempt;

mod like;

mod queue;

mod quota;

mod events;
mod http;
mod http_routes;

mod grpc;
mod overload;
mod stats;
mod watcher;
