ODD_NAMES = (
    'say "hi"} 1\nblendcast_ready 0',
    "back\\slash\\n",
    "负荷/北京 🌩",
    "حمل\u202e",
    "\x1b[2J\r\t\x00",
    "[bold]$job {{x}} .* (it's) 100%!",
)
