"""The three model APIs as they are on the wire, one file each."""
