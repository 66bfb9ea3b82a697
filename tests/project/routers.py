class RecordsOn:
    alias: str

    def db_for_read(self, model, **hints):
        return self.alias if model._meta.app_label == "django_delayq" else None

    db_for_write = db_for_read


class RecordsOnPostgres(RecordsOn):
    alias = "postgres"


class RecordsOnMySQL(RecordsOn):
    alias = "mysql"
