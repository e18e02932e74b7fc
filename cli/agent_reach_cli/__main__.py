from agent_reach_cli.main import main

main()
