"""The same job as a competent user of each tool would write it.

Each scores Eq. 14, LightGBM and XGBoost, sums energy for each bus, and writes a row for every record. They
do less than Wattline: no cleaning, reordering, slope, late data or exactly-once delivery.
"""
