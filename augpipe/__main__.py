from augpipe.cli import main

main(prog_name="augpipe")
