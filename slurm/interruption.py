"""SLURM's signals, turned into a request to stop and a requeue.

SIGUSR2 warns of the time limit. SIGTERM announces pre-emption, but also scancel and another task's failure,
so it leads to a requeue only after all tasks have stopped together.
"""

import os
import signal
import threading
import time

import submitit

from . import scheduler


class Interruption:
    """Takes over from submitit's handlers, which would requeue in mid-step and before any save."""

    def __init__(self, env: submitit.JobEnvironment, patience: float, max_requeues: int):
        """After a warning, the tasks have `patience` seconds to stop by themselves."""
        self.env, self.patience, self.max_requeues = env, patience, max_requeues
        self.warning = signal.Signals[f"SIG{env.USR_SIG}"]
        self.requested = False
        self.ending = threading.Lock()
        for number in (self.warning, signal.SIGTERM):
            signal.signal(number, self._note)
        if env.global_rank == 0:
            # A handler waits for the main thread, which may sit in a barrier. This pipe hears at once.
            read, write = os.pipe()
            os.set_blocking(write, False)
            signal.set_wakeup_fd(write, warn_on_full_buffer=False)
            threading.Thread(target=self._watch, args=(read,), daemon=True).start()

    def _note(self, number: int, _frame: object) -> None:
        self.requested = True
        os.write(2, f"Got {signal.Signals(number).name}\n".encode())  # print is not safe in a handler

    def _watch(self, pipe: int) -> None:
        """Outside training nothing asks whether to stop, and nothing is left to save."""
        while os.read(pipe, 1)[0] != self.warning:
            pass
        time.sleep(self.patience)
        self.requeue()

    def requeue(self) -> None:
        """End this task. The first one requeues the job, and fails, so that it never looks complete."""
        if self.env.global_rank:
            os._exit(0)  # a failure here would kill the first task before it has asked
        with self.ending:
            try:
                self._ask_slurm()
            except Exception as error:
                print(f"error: the job was not requeued: {error}. Submit it with --resume", flush=True)
            finally:
                os._exit(1)

    def _ask_slurm(self) -> None:
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= self.max_requeues:
            raise RuntimeError(f"it has reached --max-requeues {self.max_requeues}")
        print("Stopping on SLURM's signal. The next start goes on from the last checkpoint.", flush=True)
        scheduler.requeue(self.env.job_id)
