"""Run by Alembic on the connection that `Database` hands it."""

from alembic import context

from storage.schema import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,  # Optuna has taken Alembic's default name
)
with context.begin_transaction():
    context.run_migrations()
