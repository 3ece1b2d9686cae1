"""Write each output's JSON Schema into docs/schemas. Run by `make schemas`."""

import json
from pathlib import Path

from wattline.schemas.registry import json_schemas

for name, schema in json_schemas().items():
    (Path(__file__).parent / "schemas" / f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n")
