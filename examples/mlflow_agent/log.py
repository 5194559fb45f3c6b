"""Logs the agent to MLflow, and prints its URI."""

import os
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import mlflow

with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
    # Logging sends the agent a trial request, which must not reach the real database.
    os.environ["DATABASE"] = str(Path(folder, "trial.db"))
    with mlflow.start_run():
        logged = mlflow.pyfunc.log_model(
            name="order-desk",
            python_model=Path(__file__).with_name("agent.py"),
            pip_requirements=["anabranch[langgraph]", "mlflow"],
        )
print(logged.model_uri)
