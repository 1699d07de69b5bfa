"""Put trained weights into the package, in float16.

python benchmarks/package_weights.py flow|interpolation RUN_OR_FILE
"""

import sys

from longflow.flowtrain.network import loading
from longflow.io.run_directory import find_weights
from longflow.io.weights import convert_weights_to_float16
from longflow.vfi import model

if __name__ == "__main__":
    kind, source = sys.argv[1:]
    target = {loading.WEIGHTS_KIND: loading.PACKAGED_WEIGHTS, model.KIND: model.PACKAGED_WEIGHTS}[kind]
    convert_weights_to_float16(find_weights(source, kind), target)
