"""Reads data sets and turns them into batches. Each part imports only those below it.

batches, splits, opening  make batches; hold images out; open a data set in whichever format fits
formats                   a package for each format, with `detect` and `parse`
masking                   pairs masks with images, and decides what their values mean
discovery                 the file inventory and the lookups that formats share
labels                    data sets in memory
sources                   folders and archives
"""
