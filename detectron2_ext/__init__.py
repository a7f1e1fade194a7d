"""Everything that knows Detectron2. Importing this package alone loads nothing heavy."""

import os

# Huge pages for torch's large CPU tensors, which otherwise spend a tenth of a step in page faults.
# torch reads this once, at its first allocation.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
