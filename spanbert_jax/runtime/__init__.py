"""What any command needs of the machine: storage, text files, other hosts, locks and messages."""
