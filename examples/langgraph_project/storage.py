"""The database, with the saver and the store that langgraph.json gives to the server."""

import anabranch
from anabranch.langgraph import AnabranchSaver, AnabranchStore

db = anabranch.open("expenses.db")
db.main.execute("""create table if not exists expenses (
    id integer primary key, employee text, item text, dollars integer)""")

saver = AnabranchSaver(db.main)
store = AnabranchStore(db.main)
