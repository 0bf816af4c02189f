"""Fine-tuning: the `Task` class, the functions that take a task, and the tasks that we ship.

Start with `task.py`. Then `train.py` trains a task, `predict.py` runs it, and `defaults.py` chooses
its settings. The shipped tasks are in the folders.

A folder registers its tasks in its `__init__.py`. Every command reads those files, so they must not
import JAX. An ONNX export is served without JAX, so a task imports it only inside the methods that
build or train its head.
"""
