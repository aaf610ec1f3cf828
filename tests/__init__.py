"""A package, so that it comes before one of this name that a dependency installs."""

import os

# pytest runs a process on each core. This must be set before numpy or faiss is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")
