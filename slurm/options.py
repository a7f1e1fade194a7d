"""The sbatch options that our own flags set."""

# Those that have a flag of the same name
SHORTCUTS = ("partition", "account", "time", "mem", "cpus-per-task")

# Those that a job depends on, and what sets each
RESERVED = {
    "nodes": "--num-machines",
    "ntasks": "--num-gpus",
    "ntasks-per-node": "--num-gpus",
    "ntasks-per-gpu": "--num-gpus",
    "array": "--seeds, --vary and --at-once",
    "signal": "--warning",
    **dict.fromkeys(("output", "error", "open-mode"), "OUTPUT_DIR"),
    "wrap": "the cluster file's setup",
}
