"""A MkDocs hook that appends every command's help to the command-line page."""

import click

from gapdecomp.cli import program


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "cli.md":
        for name, command in program.commands.items():
            context = click.Context(command, info_name=f"gapdecomp {name}", terminal_width=100)
            context.meta["help_all"] = True
            markdown += f"\n## {name}\n\n```text\n{command.get_help(context)}\n```\n"
    return markdown
