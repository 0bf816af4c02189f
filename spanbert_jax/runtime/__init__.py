"""What every command needs from the machine: storage, outputs, other hosts, locks and messages."""
