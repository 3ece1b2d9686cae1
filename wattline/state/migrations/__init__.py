"""Every stored format, with its version and its migrations.

Stored things are read by name, so adding, removing or reordering a field needs no migration. Renaming one, or
changing its meaning, does. A migration works on plain data, and never changes once its version has been released.
"""

from wattline.schemas import summaries
from wattline.state.formats import Format
from wattline.state.migrations import bundles, checkpoints, fleet, learners

CHECKPOINT = Format(2, {1: checkpoints.from_format_1})
"""One partition's vehicles."""

OFFSETS = Format(2)
"""How far a partition has been published, and where its checkpoint is."""

FLEET_STATE = Format(2, {1: fleet.state_from_format_1})
"""The fleet stage's drift alarms and charging requests."""

SUMMARY = Format(summaries.FORMAT, {1: fleet.summary_from_format_1})
"""A message from a partition's engine to the fleet stage."""

NOTIFIER_STATE = Format(2)
"""What `wattline notify` has sent."""

OUTPUTS = Format(1)
"""The files that commands write."""

HISTORY = Format(2)
"""A history's manifest, and the layout of its folder."""

BUNDLE = Format(2, {1: bundles.from_format_1})
"""A model bundle's manifest."""

LEARNER = Format(2, {1: learners.from_format_1})
"""A learner that was saved from a table."""
