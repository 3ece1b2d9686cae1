import numpy as np
import pyarrow as pa
import pytest

from wattline.sinks.arrow import arrow_array


@pytest.mark.parametrize("count", [0, 1, 2000])
def test_a_column_of_texts_is_what_arrow_itself_makes_of_it(count):
    random = np.random.default_rng(count)
    # Equal texts that are one object, and equal texts that are not.
    texts = np.array([None, "", "公交 49", *(f"bus-{number % 3}" for number in range(9))], object)
    column = random.choice(texts, 2 * count)[::2]
    assert arrow_array(column, pa.string()) == pa.array(column.tolist(), pa.string())
