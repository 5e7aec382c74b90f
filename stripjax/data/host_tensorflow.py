"""TensorFlow, quiet and kept off the GPU. Importing it takes seconds."""

import os

# JAX sets 1, at which tf.data cries starvation whenever a compilation keeps it waiting.
if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1") == "1":
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"

import tensorflow as tf

tf.config.set_visible_devices([], "GPU")
