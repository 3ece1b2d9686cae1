"""The fleet report: its page, its workbook and its file of days."""
