"""The command line, with a mishap in one epoch. INTERRUPTION is the mishap's name and that epoch."""

import os
import resource
import signal
import sys

import torch

from uda_lightning import PTSFA
from uda_lightning.cli import main

mishap, epoch = os.environ["INTERRUPTION"].split()


def die_while_saving(checkpoint, file):
    file.write(b"half a checkpoint")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)


def on_train_batch_end(module, outputs, batch, batch_idx):
    if (module.current_epoch, batch_idx) != (int(epoch), 0):
        return
    if mishap == "killed_saving":
        torch.save = die_while_saving
    elif mishap == "full_disk":  # writes past this size fail, as they do on a full disk
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    else:
        if mishap == "SIGKILL":  # as a scheduler would, so that no orphaned loader worker lingers
            for worker in torch.multiprocessing.active_children():
                worker.kill()
        os.kill(os.getpid(), getattr(signal, mishap))


if __name__ == "__main__":
    PTSFA.on_train_batch_end = on_train_batch_end
    sys.exit(main())
