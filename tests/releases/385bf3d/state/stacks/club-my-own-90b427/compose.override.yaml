# This stack's own copies of small files.
services:
  "engine":
    volumes:
      - {type: bind, source: "@HOME@/state/stacks/club-my-own-90b427/files/0-chat.jinja", target: "/chat.jinja", read_only: true}
