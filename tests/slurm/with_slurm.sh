#!/usr/bin/env bash
# Usage, as root: with_slurm.sh COMMAND...
# Runs COMMAND beside a private SLURM, in a network namespace that has only a loopback.
# Its one node has four stand-in GPUs. Partition `urgent` pre-empts `normal` and `graceful`.
set -euo pipefail
[ "${1:-}" = --inside ] || exec unshare --net bash "$0" --inside "$@"
shift
PATH=$PATH:/usr/sbin:/sbin

ip link set lo up
ip address add 127.0.0.2/8 dev lo # SLURM's address look-ups fail where 127.0.0.1 is the only one
home=$(mktemp -d /tmp/cpe-slurm.XXXXXX)
chmod 755 "$home" # munged wants its socket within everyone's reach
export SLURM_CONF=$home/slurm.conf GLOO_SOCKET_IFNAME=lo
daemons=()

within() { # within SECONDS COMMAND...: retry until it succeeds
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}
no_jobs() { [ -z "$(timeout 5 squeue --noheader)" ]; }
all_idle() { [ "$(timeout 5 sinfo --noheader --partition=normal --format=%t)" = idle ]; }
start() { # start NAME COMMAND...
    "${@:2}" </dev/null >"$home/$1.log" 2>&1 &
    daemons+=($!)
}
fail() {
    tail -n 20 "$home"/*.log >&2
    exit 1
}
finish() {
    if timeout 5 scancel --user=root; then within 60 no_jobs || true; fi
    kill "${daemons[@]}" || true
    wait
    rm -rf "$home"
}

cat >"$SLURM_CONF" <<CONF
ClusterName=cpe
SlurmUser=root
SlurmctldHost=localhost(127.0.0.1)
MailProg=/bin/true

# A requeued job waits for cred_expire before it may start again.
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmctldPidFile=$home/slurmctld.pid
SlurmdSpoolDir=$home/spool
SlurmdPidFile=$home/slurmd.pid

# No cgroups, and the nodes' sizes are taken on trust.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
ReturnToService=2
MessageTimeout=30

PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=30

GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=32 RealMemory=256000 Gres=gpu:4
PartitionName=normal Nodes=ALL PriorityTier=1 Default=YES
PartitionName=graceful Nodes=ALL PriorityTier=1 GraceTime=300
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF
mkdir "$home"/{state,spool}
for i in 0 1 2 3; do mknod "$home/gpu$i" c 1 3; done # each is a /dev/null
echo "NodeName=localhost Name=gpu File=$home/gpu[0-3]" >"$home/gres.conf"
mungekey --create --keyfile="$home/munge.key"

trap finish EXIT
start munged munged --foreground --socket="$home/munge.socket" --key-file="$home/munge.key" \
    --pid-file="$home/munged.pid" --seed-file="$home/munged.seed"
within 60 test -S "$home/munge.socket" || fail
start slurmctld slurmctld -D
start slurmd slurmd -D -N localhost
within 60 all_idle || fail
"$@"
