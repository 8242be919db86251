def main():
    import legacy

    print(legacy.answer())
