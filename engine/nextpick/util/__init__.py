"""Small tools that know nothing of recommendation: threads, batching, S3, SQL and output."""
