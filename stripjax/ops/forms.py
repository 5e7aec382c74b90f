"""The switch between the operators' fast forms and their textbook ones."""

import jax

# The operators are written for XLA, and for their gradients. Inside `with textbook(True)` each is
# traced as the one standard operation that other runtimes know and have tuned.
textbook = jax.make_user_context(False)
