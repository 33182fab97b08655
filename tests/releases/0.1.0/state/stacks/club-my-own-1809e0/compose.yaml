# my/own: A variant with its own template
# Rendered by club 0.1.0. By hand, in this file's folder: docker compose up -d
services:
  engine:
    image: "club-demo-engine:b9222"
    init: true
    restart: "unless-stopped"
    stop_grace_period: "2s"
    network_mode: bridge
    ports:
      - "127.0.0.1:@PORT@:8080"
    volumes:
      - type: bind
        source: "@CACHE@/models"
        target: "/models"
        read_only: true
    x-seen: ["my/own", "tiny-mtp", "llamacpp", "8080", "2048", "512", "auto", "/models/club-demo/tiny-mtp-1.gguf", "1", "0"]
    command: [
      "-m", "/models/club-demo/tiny-mtp-1.gguf",
      "--alias", "own",
      "-c", "2048", "-np", "1",
      "-b", "2048", "-ub", "512",
      "-ngl", "0", "-fa", "on",
      "-t", "1",
      "--spec-type", "draft-mtp", "--spec-draft-n-max", "2",
      "--jinja", "--reasoning", "on", "--reasoning-format", "deepseek",
      "--reasoning-budget-message", "\n\nMy time to think is up, so I will answer now.\n",
      "--temp", "0.6", "--top-p", "0.95", "--top-k", "20",
      "--min-p", "0.0", "--repeat-penalty", "1.0",
      "--metrics",
      "--host", "0.0.0.0", "--port", "8080",
    ]
    logging:
      driver: json-file
      options: {max-size: 20m, max-file: "2"}
    # club finds its stacks by these, and its gates check the server against them.
    labels:
      club.format: "1"
      club.home: "@LABEL@"
      club.variant: "my/own"
      club.engine: "llamacpp"
      club.gates: "serves parse fire mtp budget"
      club.model: "own"
      club.weights: "@CACHE@/models/club-demo/tiny-mtp-1.gguf"
      club.context: "2048"
      club.reasoning: "true"
      club.draft: "2"
      club.drafter: "mtp"
      club.budget_message: "\n\nMy time to think is up, so I will answer now.\n"
      club.batch: "2048"
      club.vision: "false"
      club.restart: "unless-stopped"
      club.boot_timeout: "120"
