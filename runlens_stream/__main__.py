from runlens_stream.cli.main import main

main()
