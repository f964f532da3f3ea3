"""How much of a catch rate survives an attacker who disguises the attack and tries again?"""
