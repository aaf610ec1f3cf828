"""The environment variables through which `serve` sets up its workers."""

WORKER_NUMBER_ENV_VAR = "_NEXTPICK_WORKER_NUMBER"
METRICS_DIR_ENV_VAR = "PROMETHEUS_MULTIPROC_DIR"
