//! Tests operating the gateway, and its interfaces.

mod api;
mod dashboard;
mod dashboard_routes;
mod descriptions;
mod diagnosis;
mod following;
mod includes;
mod lifecycle;
mod logs;
mod mcp_server;
mod openapi_and_metrics;
mod reload;
mod retention;
mod set_up;
mod system_service;
mod troubles;
