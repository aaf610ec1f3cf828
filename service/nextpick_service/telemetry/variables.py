"""The environment variables through which `serve` sets up its workers."""

SETTINGS_ENV_VAR, METRICS_DIR_ENV_VAR = "_NEXTPICK_WORKER_SETTINGS", "PROMETHEUS_MULTIPROC_DIR"
