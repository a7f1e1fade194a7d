# An example for --cluster. Each key is the long name of an sbatch option, and any can be left out.
partition: gpu
account: my-project
time: 24:00:00
mem: 128G
cpus-per-task: 8
# gpus-per-node: a100:4
# gres: gpu:4            # for a site that does not know gpus-per-node
# qos: preemptible
# exclusive: true        # an option without a value

# The one key that is no sbatch option: shell lines that run before the tasks start.
# setup: |
#   module load cuda
#   export NCCL_SOCKET_IFNAME=ib0
