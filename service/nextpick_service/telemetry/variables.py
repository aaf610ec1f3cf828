"""The environment variables through which `serve` sets up its workers."""

SETTINGS_ENV_VAR = "_NEXTPICK_WORKER_SETTINGS"
METRICS_DIR_ENV_VAR = "PROMETHEUS_MULTIPROC_DIR"
