"""Time lleaves, in its own environment: model, inputs and where to save the scores."""

import sys
import timeit

import lleaves
import numpy as np

model, inputs = lleaves.Model(sys.argv[1]), np.load(sys.argv[2])
model.compile()
np.save(sys.argv[3], model.predict(inputs, n_jobs=1))
print(min(timeit.repeat(lambda: model.predict(inputs, n_jobs=1), number=1, repeat=5)))
